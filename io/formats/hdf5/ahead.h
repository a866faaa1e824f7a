// Opening a file ahead of its turn.
//
// Opening is a dialogue in which tshell and the helper wait for each other by turns. But the files
// of one set are alike, and each is asked what the one before it was. So those requests are sent
// for the next file all at once, with its first bytes, and the helper answers them while tshell is
// busy with the present one. It is only a guess: an answer is used if that very request comes, and
// any failure is forgotten, since it will come again when the request is really made.
#ifndef TS_H5_AHEAD_H
#define TS_H5_AHEAD_H

#include "io/formats/hdf5/exchange.h"

typedef struct h5_step {
    ts_h5_request request; // which owns its texts
    ts_h5_reply reply;
    enum { H5_UNANSWERED, H5_READY, H5_ASKED } state;
} h5_step;

// Gives a file the steps that were asked of another, which may be NULL.
ts_status h5_steps_copy(ts_h5_file *file, const ts_h5_file *model);
void h5_steps_free(ts_h5_file *file);

// Sends the opening of a file that has been lent to the helper, and all its steps. Until their
// answers have been received, nothing else may be sent.
ts_status h5_steps_send(ts_h5_file *file);

// The outcome is that of the opening, unless a later step has met with worse than a refusal.
h5_outcome h5_steps_receive(ts_h5_file *file);

// Notes that the request has been made, and hands over its answer if that is ready.
ts_status h5_steps_ask(ts_h5_file *file, const ts_h5_request *request, ts_h5_reply *reply,
                       bool *is_answered);

#endif
