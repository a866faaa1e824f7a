#include "io/store/store.h"

ts_store *ts_store_retain(ts_store *store) {
    store->references++;
    return store;
}

void ts_store_release(ts_store *store) {
    if (store && --store->references == 0)
        store->destroy(store);
}
