/* A request that is worked on by a thread of its own, while its connection's thread sends what it writes,
 * breaks its silences and watches for the client to leave. */
#pragma once

#include "protocol/protocol.h"
#include "server/pool.h"

/* What rendering a template needs, with room for the sanitizers. */
enum { THREAD_STACK_BYTES = 4 << 20 };

typedef struct Job Job;

/* Returns false if it failed or was cancelled. */
typedef bool Work(Job *job, Failure *failure);

/* The jobs whose work is under way. */
typedef struct Jobs {
    pthread_mutex_t lock;
    Job *first;
} Jobs;

struct Job {
    Pool *pool;
    Jobs *jobs;
    Job *next;
    Work *work;
    Request request;
    Ticket ticket;
    int wakeup; /* an eventfd, which the connection's thread polls beside its socket */

    pthread_mutex_t lock; /* for all below */
    int owners;           /* of the two threads */
    Reply reply;
    size_t sent;           /* of reply.out */
    weir_session *session; /* to cancel */
    double beat_at;
    bool listening; /* the connection's thread waits for `wakeup` */
    bool done;
    Failure failure; /* once it is done */
};

/* For the connection's thread. */

/* Reads the request. The job is the caller's to release, even if this or job_start fails. */
Job *job_open(Pool *pool, const Protocol *protocol, Str body, Failure *failure);
bool job_start(Job *job, Jobs *jobs, Work *work, Failure *failure);
/* Waits until a stream has begun or the work is done. False if the client has left, or with a failure that
 * came in time to decide the status. */
bool job_await_answer(Job *job, int socket, Failure *failure);
/* Waits for more of the answer. Gives 0 at its end, and -1 if it breaks off. */
ptrdiff_t job_read(Job *job, int socket, char *bytes, size_t room);
/* Cancels what is left of the work, and does not wait for that. */
void job_release(Job *job);

/* For the work. */

bool job_is_cancelled(const Job *job);
/* Waits for the job's model, and then holds a stream's headers back for job_accept. */
weir_model *job_await_model(Job *job, Failure *failure);
/* The request is sound, so its stream may begin before there is anything to show. */
void job_accept(Job *job, const weir_model *model, size_t prompt_tokens);
/* The session to cancel along with the job, or NULL. */
void job_attach(Job *job, weir_session *session);
/* Bracket other writes to the reply. */
Reply *job_lock(Job *job);
void job_unlock(Job *job);
/* Ends the answer now, rather than when the work returns. */
void job_finish(Job *job, bool ok, Failure *failure);

/* For the server. Cancels every job if asked to, and returns whether any is left. */
bool jobs_remain(Jobs *jobs, bool cancel);

/* work.c */

Work work_generate, work_count, work_embed, work_pull;

/* decide.c */

Work work_decide;
