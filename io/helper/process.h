// Starting and ending the processes in which libraries run that a damaged file can crash.
#ifndef TS_PROCESS_H
#define TS_PROCESS_H

#include <sys/types.h>

#include "base/module.h"
#include "io/helper/channel.h"

// Starts a program that is installed beside a module, and connects the channel to it. Its one
// argument is the module's path.
ts_status ts_process_start(const char *program, const ts_module *module, pid_t *id,
                           ts_channel *channel);

// Ends it, and gives its status as waitpid does. The channel's socket stays open.
int ts_process_stop(pid_t id, const ts_channel *channel);

// Whether that status is of one that has used up its processor time.
bool ts_process_has_looped(int status);

#endif
