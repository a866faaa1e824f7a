// A crash in a library that reads a damaged file, as an error that names the file. The process ends
// all the same, since its memory may have been written over.
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "lua/bind/io.h"

static const char *volatile suspect;

#ifdef TS_SANITIZE // a sanitizer's report says whose fault it was
static void catch_crashes(void) {
}
#else
static const int signals[] = {SIGSEGV, SIGFPE, SIGABRT};
static struct sigaction earlier[TS_COUNT(signals)];

static void on_crash(int signal, siginfo_t *info, void *context) {
    (void)context;
    if (suspect) {
        fflush(stdout);
        fprintf(stderr, "tshell: %s: HDF5 crashed on it, so it is probably damaged\n", suspect);
        _exit(1);
    }
    for (int i = 0; i < TS_COUNT(signals); i++)
        sigaction(signals[i], &earlier[i], NULL);
    if (info->si_code <= 0) // a fault happens again by itself
        raise(signal);
}

static void catch_crashes(void) {
    static bool catching;
    for (int i = 0; !catching && i < TS_COUNT(signals); i++)
        sigaction(signals[i], &(struct sigaction){.sa_sigaction = on_crash, .sa_flags = SA_SIGINFO},
                  &earlier[i]);
    catching = true;
}
#endif

void tsl_suspect(const char *name) {
    catch_crashes();
    suspect = name;
}
