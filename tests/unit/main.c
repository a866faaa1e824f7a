#include "tests/unit/groups.h"

int main(void) {
    return test_engine() + test_operations() + test_executor() + test_store() > 0;
}
