#include "tests/unit/groups.h"

int main(void) {
    return test_engine() + test_operations() > 0;
}
