#include "tensor/core/device.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/module.h"
#include "base/rank.h"
#include "tensor/core/context.h"

ts_device ts_meta = {.name = "meta"};

static ts_device *_Atomic cards[TS_MAX_CARDS];
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;

const ts_backend *ts_cuda(void) {
    static ts_module module = {.name = "cuda", .package = "the CUDA toolkit"};
    const ts_backend *backend = ts_module_load(&module);
    return backend && backend->count() > 0 ? backend : NULL;
}

ts_device *ts_device_opened(int index) {
    return cards[index];
}

// -1 for a name that is not a card's.
static long card_number(const char *name) {
    if (strcmp(name, "cuda") == 0) {
        int local = ts_rank_of_process().local_rank;
        return local && ts_cuda() ? local % ts_cuda()->count() : 0;
    }
    bool numbered =
        strncmp(name, "cuda:", 5) == 0 && name[5] && !name[5 + strspn(name + 5, "0123456789")];
    return numbered ? strtol(name + 5, NULL, 10) : -1;
}

static ts_device *open_card(long number) {
    if (number < TS_MAX_CARDS && cards[number])
        return cards[number];
    const ts_backend *cuda = ts_cuda();
    if (cuda && number >= cuda->count())
        return ts_fail_null("this machine has %d GPU%s, numbered from 0", cuda->count(),
                            cuda->count() > 1 ? "s" : "");
    if (!cuda)
        return NULL;
    pthread_mutex_lock(&opening);
    if (!cards[number])
        cards[number] = cuda->open((int)number);
    ts_device *card = cards[number];
    pthread_mutex_unlock(&opening);
    return card;
}

ts_status ts_device_parse(const char *name, ts_device **device) {
    if (strcmp(name, "cpu") == 0)
        *device = &ts_cpu;
    else if (strcmp(name, "meta") == 0)
        *device = &ts_meta;
    else if (strcmp(name, "cuda") == 0 && ts_context.card)
        *device = ts_context.card;
    else if (card_number(name) >= 0)
        *device = open_card(card_number(name));
    else
        return ts_fail("unknown device '%s': use \"cpu\", \"cuda\" or \"cuda:N\"", name);
    return *device ? TS_OK : ts_fail_within("cannot use %s", name);
}
