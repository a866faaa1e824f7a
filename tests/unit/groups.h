// Each runs one file's tests, and gives how many have failed.
#ifndef TS_TEST_GROUPS_H
#define TS_TEST_GROUPS_H

int test_engine(void);
int test_executor(void);
int test_operations(void);
int test_store(void);

#endif
