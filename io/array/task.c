#include "io/array/task.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "base/heap.h"
#include "base/threads.h"

struct ts_background {
    int references; // the owner's, and one for each task; only the owner's thread counts them
    pthread_mutex_t lock;
    pthread_cond_t has_work, has_result;
    ts_task *queue;
    int unfinished;
    bool has_news, is_ending;
    int thread_count;
    pthread_t threads[];
};

static void run_task(ts_background *b, ts_task *task) {
    task->status = task->run(task);
    if (task->status)
        task->failure = strdup(ts_error_message());
    pthread_mutex_lock(&b->lock);
    task->is_done = b->has_news = true;
    b->unfinished--;
    pthread_cond_broadcast(&b->has_result);
    pthread_mutex_unlock(&b->lock);
}

// NULL at the end.
static ts_task *next_task(ts_background *b) {
    pthread_mutex_lock(&b->lock);
    while (!b->queue && !b->is_ending)
        pthread_cond_wait(&b->has_work, &b->lock);
    ts_task *task = b->queue;
    if (task)
        b->queue = task->next;
    pthread_mutex_unlock(&b->lock);
    return task;
}

static void *work(void *background) {
    ts_threads_work_alone(true);
    for (ts_task *task; (task = next_task(background));)
        run_task(background, task);
    return NULL;
}

// Signals are for the thread that may be waiting for a key.
static bool add_thread(ts_background *b) {
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGBUS);
    sigdelset(&all, SIGSEGV);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    bool started = pthread_create(&b->threads[b->thread_count], NULL, work, b) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    b->thread_count += started;
    return started;
}

ts_background *ts_background_new(int threads) {
    ts_background *b = ts_heap_zeros(1, sizeof *b + (size_t)threads * sizeof *b->threads);
    if (!b)
        return NULL;
    *b = (ts_background){1, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
                         PTHREAD_COND_INITIALIZER};
    while (b->thread_count < threads)
        if (!add_thread(b)) {
            ts_background_release(b);
            return ts_fail_null("cannot start a thread to read with");
        }
    return b;
}

void ts_background_start(ts_background *b, ts_task *task) {
    task->background = b;
    b->references++;
    pthread_mutex_lock(&b->lock);
    ts_task **end = &b->queue;
    while (*end)
        end = &(*end)->next;
    *end = task;
    b->unfinished++;
    pthread_cond_signal(&b->has_work);
    pthread_mutex_unlock(&b->lock);
}

void ts_background_wait(ts_background *b) {
    pthread_mutex_lock(&b->lock);
    while (!b->has_news && b->unfinished > 0)
        pthread_cond_wait(&b->has_result, &b->lock);
    b->has_news = false;
    pthread_mutex_unlock(&b->lock);
}

void ts_background_release(ts_background *b) {
    if (!b || --b->references > 0)
        return;
    pthread_mutex_lock(&b->lock);
    b->is_ending = true;
    pthread_cond_broadcast(&b->has_work);
    pthread_mutex_unlock(&b->lock);
    for (int i = 0; i < b->thread_count; i++)
        pthread_join(b->threads[i], NULL);
    free(b);
}

// A task polls Ctrl-C itself, so this wait ends then too.
static void wait_for(ts_task *task) {
    ts_background *b = task->background;
    pthread_mutex_lock(&b->lock);
    while (!task->is_done)
        pthread_cond_wait(&b->has_result, &b->lock);
    pthread_mutex_unlock(&b->lock);
}

ts_status ts_task_finish(ts_task *task) {
    if (!task->background)
        return task->run(task);
    wait_for(task);
    return task->status ? ts_fail("%s", task->failure ? task->failure : "out of memory") : TS_OK;
}

void ts_task_free(ts_task *task) {
    if (!task)
        return;
    if (task->background)
        wait_for(task);
    ts_background_release(task->background);
    task->destroy(task);
    ts_tensor_release(task->result);
    free(task->failure);
    free(task);
}
