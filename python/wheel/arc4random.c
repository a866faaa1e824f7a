// All that expat needs of glibc 2.36, for the wheel's copy of it: see bundle.py.
#include <stdlib.h>
#include <unistd.h>

// Expat asks for a few bytes, to seed its hash tables.
__attribute__((visibility("hidden"))) void arc4random_buf(void *buffer, size_t size) {
    if (getentropy(buffer, size) != 0)
        abort();
}
