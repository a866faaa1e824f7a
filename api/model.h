// What is behind a tshell_model.
#ifndef TS_API_MODEL_H
#define TS_API_MODEL_H

#include <pthread.h>

#include "api/tshell.h"
#include "graph/model/model.h"

struct tshell_model {
    ts_model *model;
    pthread_mutex_t turn;
};

// An output, or an input that has no default. Fails past the last.
const ts_onnx_port *ts_api_port(const ts_model *m, bool output, int index);

#endif
