// Streams, events and graphs. A stream does as little as it may, as late as it may, so that a
// missing wait shows as stale data.
#include <stdlib.h>

#include "tests/sim/sim.h"

enum { MOST_PENDING = 4096 }; // a real queue fills up too

typedef struct task {
    struct task *next;
    sim_work work;
    void *data;
} task;

// A graph is its own executable form.
struct CUgraph_st {
    task *first, **end;
    int users; // its handles, and its launches that are pending
};

struct CUstream_st {
    CUcontext context;
    CUstream next;
    task *first, **end;
    uint64_t given, done;
    CUgraph capture;
};

struct CUevent_st {
    struct CUevent_st *next; // all are kept, also once they are destroyed
    CUcontext context;       // NULL by then
    CUstream stream;
    uint64_t place;
};

static CUresult advance(CUstream stream, uint64_t place) {
    if (stream->capture)
        return sim_refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                          "a wait for a stream that is being captured");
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

static CUresult wait_for(CUstream stream, uint64_t place) {
    CUresult result = advance(stream, place);
    sim_trace("wait", "-", 0);
    return result;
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
    task ***end = stream->capture ? &stream->capture->end : &stream->end;
    task *t = **end = sim_new(1, sizeof *t);
    *t = (task){NULL, work, data};
    *end = &t->next;
    return !stream->capture && ++stream->given > MOST_PENDING
               ? advance(stream, stream->given - MOST_PENDING)
               : CUDA_SUCCESS;
}

CUresult sim_library_enter(CUcontext *context) {
    return sim_enter(context);
}

bool sim_library_is_capturing(CUstream stream) {
    return stream && stream->capture;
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
    if (stream == CU_STREAM_LEGACY) // nothing can be put into it here
        return sim_enter(&(CUcontext){NULL});
    SIM_TRY(check_stream(stream));
    return wait_for(stream, stream->given);
}

SIM_EXPORT CUresult cuEventCreate(CUevent *event, unsigned flags) {
    static CUevent all;
    CUcontext context;
    (void)flags;
    SIM_TRY(sim_enter(&context));
    *event = sim_new(1, sizeof **event);
    (*event)->next = all, (*event)->context = context;
    all = *event;
    context->objects++;
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuEventDestroy(CUevent event) {
    CUcontext context;
    SIM_TRY(sim_enter(&context));
    context->objects--;
    event->context = NULL;
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuEventRecord(CUevent event, CUstream stream) {
    SIM_TRY(check_stream(stream));
    if (event->context != stream->context)
        return sim_refuse(CUDA_ERROR_INVALID_HANDLE, "the event is not of the stream's context");
    event->stream = stream, event->place = stream->given;
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuEventSynchronize(CUevent event) {
    if (!event->context)
        return sim_refuse(CUDA_ERROR_INVALID_HANDLE, "the event has been destroyed");
    return event->stream ? wait_for(event->stream, event->place) : CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    (void)mode;
    SIM_TRY(check_stream(stream));
    if (stream->capture)
        return sim_refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream is already being captured");
    stream->capture = sim_new(1, sizeof *stream->capture);
    *stream->capture = (struct CUgraph_st){NULL, &stream->capture->first, 1};
    stream->context->objects++;
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    SIM_TRY(check_stream(stream));
    *graph = stream->capture, stream->capture = NULL;
    return *graph ? CUDA_SUCCESS
                  : sim_refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
}

static void let_go(CUgraph graph) {
    if (--graph->users > 0)
        return;
    for (task *t = graph->first, *next; t; t = next) {
        next = t->next;
        free(t->data);
        free(t);
    }
    free(graph);
}

SIM_EXPORT CUresult cuGraphDestroy(CUgraph graph) {
    CUcontext context;
    SIM_TRY(sim_enter(&context));
    context->objects--;
    let_go(graph);
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuGraphInstantiateWithFlags(CUgraphExec *ready, CUgraph graph,
                                                unsigned long long flags) {
    CUcontext context;
    SIM_TRY(sim_enter(&context));
    if (flags)
        return sim_refuse(CUDA_ERROR_NOT_SUPPORTED, "flags for graphs are not simulated");
    context->objects++, graph->users++;
    *ready = (CUgraphExec)graph;
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuGraphExecDestroy(CUgraphExec ready) {
    return cuGraphDestroy((CUgraph)ready);
}

static CUresult run_graph(CUcontext context, void *data) {
    CUgraph graph = *(CUgraph *)data;
    CUresult result = CUDA_SUCCESS;
    sim_trace("graph", "-", 0);
    for (const task *t = graph->first; t && result == CUDA_SUCCESS; t = t->next)
        result = t->work(context, t->data);
    sim_trace("end", "-", 0);
    let_go(graph);
    return result;
}

SIM_EXPORT CUresult cuGraphLaunch(CUgraphExec ready, CUstream stream) {
    CUgraph *data = sim_new(1, sizeof(CUgraph));
    *data = (CUgraph)ready;
    (*data)->users++;
    return sim_enqueue(stream, run_graph, data);
}
