#include "base/machine.h"

#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/rank.h"

// Copies what follows `key` on the first line of the file that starts with it.
static bool read_line(const char *folder, const char *name, const char *key, char *rest) {
    char line[PATH_MAX];
    if (snprintf(line, sizeof line, "%s/%s", folder, name) >= (int)sizeof line)
        return false;
    FILE *file = fopen(line, "re");
    if (!file)
        return false;
    bool found = false;
    while (!found && fgets(line, sizeof line, file))
        found = strncmp(line, key, strlen(key)) == 0;
    fclose(file);
    if (found) {
        line[strcspn(line, "\n")] = '\0';
        snprintf(rest, PATH_MAX, "%s", line + strlen(key));
    }
    return found;
}

// The `skip`th number after `key`; NaN when there is none, as for "max". fmin() passes over NaN.
static double read_number(const char *folder, const char *name, const char *key, int skip) {
    char rest[PATH_MAX];
    if (!read_line(folder, name, key, rest))
        return NAN;
    char *start = rest, *end = rest;
    double value = NAN;
    for (int i = 0; i <= skip; i++, start = end) {
        value = strtod(start, &end);
        if (end == start)
            return NAN;
    }
    return value < 0 ? NAN : value;
}

// The least of `limit` over the process's cgroup (version 2) and its ancestors.
static double tightest(double (*limit)(const char *folder)) {
    static const char root[] = "/sys/fs/cgroup";
    char group[PATH_MAX] = "", folder[PATH_MAX + sizeof root];
    read_line("/proc/self", "cgroup", "0::", group);
    snprintf(folder, sizeof folder, "%s%s", root, group);
    double least = NAN;
    for (; strlen(folder) >= strlen(root); *strrchr(folder, '/') = '\0')
        least = fmin(least, limit(folder));
    return least;
}

static double cpu_quota(const char *folder) {
    return read_number(folder, "cpu.max", "", 0) / read_number(folder, "cpu.max", "", 1);
}

static double memory_left(const char *folder) {
    double droppable = read_number(folder, "memory.stat", "inactive_file ", 0) +
                       read_number(folder, "memory.stat", "active_file ", 0);
    return read_number(folder, "memory.max", "", 0) - read_number(folder, "memory.current", "", 0) +
           droppable;
}

static double version1_cpu_quota(void) {
    return read_number("/sys/fs/cgroup/cpu", "cpu.cfs_quota_us", "", 0) /
           read_number("/sys/fs/cgroup/cpu", "cpu.cfs_period_us", "", 0);
}

static double version1_memory_left(void) {
    return read_number("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "", 0) -
           read_number("/sys/fs/cgroup/memory", "memory.stat", "total_rss ", 0);
}

int ts_machine_cores(void) {
    cpu_set_t allowed;
    double cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                       ? CPU_COUNT(&allowed)
                       : (double)sysconf(_SC_NPROCESSORS_ONLN);
    double quota = ceil(fmin(tightest(cpu_quota), version1_cpu_quota()));
    cores = fmin(cores, quota);
    int sharers = ts_rank_of_process().local_size;
    if (sharers > 1) // a launcher may have bound each to its share, to a socket, or not at all
        cores = fmin(cores, fmin((double)sysconf(_SC_NPROCESSORS_ONLN), quota) / sharers);
    return cores < 1 ? 1 : (int)cores;
}

size_t ts_machine_free_memory(void) {
    double bytes = 1024 * (read_number("/proc", "meminfo", "MemAvailable:", 0) +
                           read_number("/proc", "meminfo", "SwapFree:", 0));
    bytes = fmin(bytes, fmin(tightest(memory_left), version1_memory_left()));
    return bytes < 1e18 ? (size_t)fmax(bytes, 0) : SIZE_MAX;
}
