#include "tensor/device.h"

#include <stdlib.h>
#include <string.h>

#include "tensor/module.h"
#include "tensor/rank.h"
#include "tensor/residence.h"
#include "tensor/text.h"
#include "tensor/transfer.h"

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
    *device = strcmp(name, "cpu") == 0 ? &ts_cpu : strcmp(name, "meta") == 0 ? &ts_meta : NULL;
    if (*device || (strcmp(name, "cuda") == 0 && (*device = ts_visit.card)))
        return TS_OK;
    if (card_number(name) < 0)
        return ts_fail("unknown device '%s': use \"cpu\", \"cuda\" or \"cuda:N\"", name);
    return (*device = open_card(card_number(name))) ? TS_OK : ts_fail_within("cannot use %s", name);
}

static ts_status fail_mixed(const ts_device *one, const ts_device *other) {
    return ts_fail("one operand is on %s and another on %s: move one with :to", one->name,
                   other->name);
}

// Inside a GPU function, the host and its card go together.
static bool may_meet(const ts_device *one, const ts_device *other) {
    return one == other ||
           (one == &ts_cpu ? other == ts_visit.card : one == ts_visit.card && other == &ts_cpu);
}

ts_device *ts_device_common(const ts_tensor *const *operands, int count) {
    ts_device *device = NULL;
    for (int i = 0; i < count; i++) {
        if (!operands[i] || ts_tensor_is_literal(operands[i]))
            continue;
        ts_device *own = ts_tensor_device(operands[i]);
        if (device && !may_meet(device, own))
            return fail_mixed(device, own), NULL;
        device = device && own == &ts_cpu ? device : own;
    }
    return device ? device : &ts_cpu;
}

// The first input that is on another device, or -1.
static int stranger_in(const ts_call *call, const ts_device *device) {
    for (int i = 0; i < TS_CALL_INPUTS; i++)
        if (call->in[i] && ts_tensor_device(call->in[i]) != device &&
            !ts_tensor_is_literal(call->in[i]))
            return i;
    return -1;
}

static ts_status run_with_copy(const ts_call *call, int input, ts_device *device) {
    if (!may_meet(device, ts_tensor_device(call->in[input])))
        return fail_mixed(device, ts_tensor_device(call->in[input]));
    ts_call moved = *call;
    ts_tensor *copy = ts_to_device(call->in[input], device);
    moved.in[input] = copy;
    ts_status status = copy ? ts_call_run(&moved) : TS_FAILED;
    ts_tensor_release(copy);
    return status;
}

// Kernels move strings as plain pointers, so the result must keep alive what those point into.
static ts_status run_on_strings(const ts_call *call, ts_kernel_fn kernel) {
    ts_storage *result = call->out[0]->storage;
    for (int i = 0; i < TS_CALL_INPUTS; i++)
        if (call->in[i] && call->in[i]->dtype == TS_STRING)
            TS_TRY(ts_text_share(result, call->in[i]->storage));
    TS_TRY(kernel(call));
    return ts_text_compact(result);
}

static bool has_strings(const ts_call *call) {
    for (int i = 0; i < TS_CALL_INPUTS; i++)
        if (call->in[i] && call->in[i]->dtype == TS_STRING)
            return true;
    return call->out[0]->dtype == TS_STRING;
}

// Copies and elementwise operations take literals as they are; other kernels need them uploaded.
static ts_status run_on_card(const ts_call *call, ts_device *device) {
    if (has_strings(call))
        return ts_visit_host(call, "work on strings");
    ts_temps t = {0};
    ts_call placed = *call;
    for (int i = 0; i < TS_CALL_INPUTS && call->kernel > TS_KERNEL_MAP; i++)
        if (call->in[i] && !(placed.in[i] = ts_temp(&t, ts_mirror(call->in[i], device))))
            return ts_temps_end_status(&t, TS_FAILED);
    return ts_temps_end_status(&t, device->kernels[call->kernel](&placed));
}

ts_status ts_call_run(const ts_call *call) {
    ts_device *device = ts_tensor_device(call->out[0]);
    if (device == &ts_meta)
        return TS_OK;
    if (stranger_in(call, device) >= 0)
        return run_with_copy(call, stranger_in(call, device), device);
    if (call->out[0]->size == 0)
        return TS_OK;
    for (int i = 0; i < TS_CALL_OUTPUTS && call->out[i] && call->kernel != TS_KERNEL_FUSED; i++)
        TS_TRY(ts_storage_will_write(call->out[i]->storage));
    if (device != &ts_cpu)
        return run_on_card(call, device);
    ts_kernel_fn kernel = device->kernels[call->kernel];
    return call->out[0]->dtype == TS_STRING ? run_on_strings(call, kernel) : kernel(call);
}

ts_tensor *ts_call_fill(ts_tensor *out, ts_call call) {
    call.out[0] = out;
    return out ? ts_tensor_checked(out, ts_call_run(&call)) : NULL;
}
