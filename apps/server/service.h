/* What the server's parts share. */
#pragma once

#include "server/job.h"

enum { MAX_BODY_BYTES = 32 << 20, MAX_ROUTES = 40, MAX_STATUS = 600 };

typedef struct Service {
    const ServerConfig *config;
    Pool pool;
    Jobs jobs;
    atomic_bool ready, planning;
    atomic_size_t body_bytes; /* that are on their way in, over all connections */
    atomic_size_t exchanges;  /* that have begun and not ended */
    /* By route and status. The last row is for paths that have no route. */
    atomic_uint_fast64_t answered[MAX_ROUTES + 1][MAX_STATUS];
} Service;

/* A request that is answered on its connection's thread. */
typedef struct Query {
    Service *service;
    Str rest; /* of the path, where the route's has a {parameter} */
    Str body;
    bool anthropic; /* the client is one of theirs */
    Buffer out;
    const char *type; /* of `out`, if it is not the route's */
    Failure failure;
} Query;

typedef struct Route {
    const char *method, *path;
    const char *summary;
    void (*answer)(Query *query); /* either this, */
    Work *work;                   /* or a job for a request in `protocol` */
    const Protocol *protocol;
    const char *members; /* of the body: "name:type" or "name:type|type" between spaces, with ! if required */
    const char *type;    /* of the answer, if it is not JSON */
    bool open;           /* needs no key */
} Route;

/* routes.c */

extern const Route routes[];
extern const size_t route_count;
const Route *route_find(Str path, Str *rest);
/* Says why there is no such route. */
void route_refuse(Str path, Failure *failure);
/* The shape of refusals at that path, whether it has a route or not. */
WriteFailure *route_refusal(Str path, bool anthropic);
/* Finds a job's model and its place in line, if its work needs them. */
bool route_admit(const Route *route, Job *job, Failure *failure);

/* guard.c: who may call. Absent headers are NULL. */

bool guard_host(const ServerConfig *config, const char *host, Failure *failure);
bool guard_origin(const ServerConfig *config, const char *origin, const char *host, Failure *failure);
bool guard_key(const ServerConfig *config, const char *authorization, const char *key, Failure *failure);

/* manage.c: `name` is that of a served model, or but for deleting that of a repository. */

void manage_describe(Query *query, Str name);
void manage_plan(Query *query, Str name);
void manage_delete(Query *query, Str name);

/* page.c, metrics.c and openapi.c */

void page_answer(Query *query);
void page_answer_options(Query *query);
void metrics_count(Service *service, const Route *route, unsigned status);
void metrics_answer(Query *query);
void openapi_answer(Query *query);

/* http.c */

typedef struct MHD_Daemon Http;
/* Takes over the listening socket. NULL if it cannot. */
Http *http_start(Service *service, int listener);
void http_stop(Http *http);
