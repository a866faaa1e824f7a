// A staged commit without links that was cut short. Other programs may have found it half done, and
// written since. What they wrote is kept; where that leaves a doubt, nothing is touched.
#ifndef TS_UNFINISHED_H
#define TS_UNFINISHED_H

#include "io/store/journal.h"

// Finishes or undoes it. The caller has the turn, and removes the journal and then the draft.
ts_status ts_unfinished_settle(const ts_journal *journal, const ts_place *place);

#endif
