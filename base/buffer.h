// Memory for bytes that come and go all the time, such as those of chunks.
//
// glibc before 2.38 does not give a freed block to the next aligned request of the same size, so a
// loop over ts_heap_alloc can grow the heap by a block each time. Bytes need no alignment.
#ifndef TS_BUFFER_H
#define TS_BUFFER_H

#include <stddef.h>

// It goes to free(). NULL after a failure, with a message.
char *ts_buffer_new(size_t size);

#endif
