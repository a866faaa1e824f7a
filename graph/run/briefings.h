// The briefings of all the steps of a run, which go to the card in one piece: see ts_briefing.
#ifndef TS_BRIEFINGS_H
#define TS_BRIEFINGS_H

#include "graph/run/values.h"

typedef struct {
    int count;
    struct ts_briefed_step *steps;
    ts_tensor *facts; // on the card, where they stay for as long as their shapes do
    bool is_complete; // every step has facts in this run
} ts_briefings;

// Finds the steps after the prologue that have a briefer.
ts_status ts_briefings_init(ts_briefings *all, const ts_plan *plan);
void ts_briefings_free(ts_briefings *all);

// After the prologue. The outputs that the briefings have become values of the run. Clears *alike
// unless the facts lie just as they did the last time.
ts_status ts_briefings_make(ts_briefings *all, const ts_values *values, bool *alike);

// Whether each step that had facts has gone by them.
bool ts_briefings_were_used(const ts_briefings *all);

// At the end of each run.
void ts_briefings_end(ts_briefings *all);

#endif
