// Streams and events. A stream does as little as it may, as late as it may, so that a missing wait
// shows as stale data.
#include <stdlib.h>

#include "tests/sim/sim.h"

enum { MOST_PENDING = 4096 }; // a real queue fills up too

typedef struct task {
    struct task *next;
    sim_work work;
    void *data;
} task;

struct CUstream_st {
    CUcontext context;
    CUstream next;
    task *first, **end;
    uint64_t given, done;
};

struct CUevent_st {
    struct CUevent_st *next; // all are kept, also once they are destroyed
    CUstream stream;
    uint64_t place;
};

static CUresult advance(CUstream stream, uint64_t place) {
    for (CUcontext context = stream->context; stream->first && stream->done < place;
         stream->done++) {
        task *t = stream->first;
        if (!(stream->first = t->next))
            stream->end = &stream->first;
        if (context->fault == CUDA_SUCCESS)
            context->fault = t->work(context, t->data);
        free(t->data);
        free(t);
    }
    return stream->context->fault;
}

static CUresult check_stream(CUstream stream) {
    CUcontext context;
    SIM_TRY(sim_enter(&context));
    if (!stream)
        return sim_refuse(CUDA_ERROR_NOT_SUPPORTED, "the default stream is not simulated");
    return stream->context == context
               ? CUDA_SUCCESS
               : sim_refuse(CUDA_ERROR_INVALID_HANDLE, "the stream belongs to another context");
}

CUresult sim_enqueue(CUstream stream, sim_work work, void *data) {
    CUresult result = check_stream(stream);
    if (result != CUDA_SUCCESS) {
        free(data);
        return result;
    }
    task *t = *stream->end = sim_new(1, sizeof *t);
    *t = (task){NULL, work, data};
    stream->end = &t->next;
    return ++stream->given > MOST_PENDING ? advance(stream, stream->given - MOST_PENDING)
                                          : CUDA_SUCCESS;
}

CUresult sim_library_enqueue(CUstream stream, sim_work work, void *data) {
    return sim_enqueue(stream, work, data);
}

SIM_EXPORT CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    CUcontext context;
    (void)flags; // they concern the default stream
    SIM_TRY(sim_enter(&context));
    CUstream made = sim_new(1, sizeof *made);
    *made = (struct CUstream_st){context, context->streams, NULL, &made->first};
    *stream = context->streams = made;
    context->objects++;
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuStreamDestroy(CUstream stream) {
    SIM_TRY(check_stream(stream));
    SIM_TRY(advance(stream, stream->given));
    stream->context->objects--;
    stream->context = NULL;
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuStreamSynchronize(CUstream stream) {
    SIM_TRY(check_stream(stream));
    return advance(stream, stream->given);
}

SIM_EXPORT CUresult cuEventCreate(CUevent *event, unsigned flags) {
    static CUevent all;
    CUcontext context;
    (void)flags;
    SIM_TRY(sim_enter(&context));
    *event = sim_new(1, sizeof **event);
    (*event)->next = all;
    all = *event;
    context->objects++;
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuEventDestroy(CUevent event) {
    CUcontext context;
    SIM_TRY(sim_enter(&context));
    context->objects--;
    event->stream = NULL;
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuEventRecord(CUevent event, CUstream stream) {
    SIM_TRY(check_stream(stream));
    event->stream = stream, event->place = stream->given;
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuEventSynchronize(CUevent event) {
    return event->stream ? advance(event->stream, event->place) : CUDA_SUCCESS;
}
