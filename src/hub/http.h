/* GET requests that follow redirects, survive a bad connection and keep the token on the Hub's own host. */
#pragma once

#include "hub/hub.h"

typedef struct Http Http;

/* Where a reply's body goes. */
typedef struct Sink Sink;
struct Sink {
    uint64_t size;  /* bytes that it holds; kept by http_get */
    uint64_t limit; /* a longer body is an error */
    bool is_file;   /* then the body is exactly `limit` bytes, and is resumed after `size` */
    bool (*write)(Sink *sink, const void *bytes, size_t size, Error *error);
    bool (*clear)(Sink *sink, Error *error);
    bool is_part; /* the file goes on past `limit`, and the rest is not wanted */
};

/* `repo` is for messages. */
Http *http_open(const HubConfig *config, const char *repo, Error *error);
void http_close(Http *http);

/* Starts a URL with the endpoint, without a final slash. */
void http_add_endpoint(const Http *http, Buffer *url);
/* Appends a path, percent-encoded but for its slashes. */
void http_add_path(Buffer *url, const char *path);

/* `what` names the download in progress reports and messages. */
bool http_get(Http *http, const char *url, const char *what, Sink *sink, Error *error);
/* After a request, the URL of its next page, or NULL. Valid until the next request. */
const char *http_next_page(const Http *http);

/* Both fail with ERROR_CANCELLED when the progress callback says so. */
bool http_report(const Http *http, const char *what, uint64_t done, uint64_t total, Error *error);
bool http_pause(const Http *http, const char *what, double seconds, Error *error);
