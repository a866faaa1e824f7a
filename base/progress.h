// How far long work has come. Of work within work, only the outermost is shown, after a second.
#ifndef TS_PROGRESS_H
#define TS_PROGRESS_H

// `work` is any address that stands for it. A share of 1 ends it, and NULL ends whatever there is.
void ts_progress(const void *work, const char *what, double share);

// For this thread alone. It gets NULL when what it showed is over.
void ts_progress_set_handler(void (*handler)(const char *what, double share));

#endif
