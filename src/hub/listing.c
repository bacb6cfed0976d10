/* Small requests: a revision's list of files, and the start of one of them. */
#include "hub/download.h"
#include "hub/pull.h"
#include "hub/reply.h"

enum { MAX_REPLY_BYTES = 16 << 20, MAX_PAGES = 200, MAX_FILES = 100000 };

typedef struct TextSink {
    Sink sink;
    Buffer *text;
} TextSink;

static bool text_write(Sink *sink, const void *bytes, size_t size, Error *error) {
    Buffer *text = ((TextSink *)sink)->text;
    buffer_append(text, bytes, size);
    return !text->failed || fail_memory(error);
}

static bool text_clear(Sink *sink, Error *error) {
    (void)error;
    buffer_truncate(((TextSink *)sink)->text, 0);
    return true;
}

static bool fail_reply(const Repo *repo, const char *problem, Error *error) {
    error_set(error, ERROR_NETWORK, "the hub's description of %s %s", repo->name, problem);
    return fail_remedy(error, "check HF_ENDPOINT, and that no proxy or sign-in page is in the way");
}

static const Json *get_json(Http *http, const Repo *repo, const Buffer *url, Arena *arena, Error *error) {
    Buffer text = {0};
    TextSink reply = {{0, MAX_REPLY_BYTES, false, text_write, text_clear}, &text};
    const Json *json = NULL;
    if ((!url->failed || fail_memory(error)) && http_get(http, url->data, repo->name, &reply.sink, error)) {
        json = json_parse(arena, buffer_str(&text), error);
        if (!json && error->code != ERROR_OUT_OF_MEMORY) fail_reply(repo, "is not JSON", error);
    }
    buffer_free(&text);
    return json;
}

/* Every later request names this commit, so a push in the meantime cannot mix two versions. */
static bool get_commit(Http *http, const Repo *repo, Revision *revision, Error *error) {
    Buffer url = {0};
    Arena arena = {0};
    http_add_endpoint(http, &url);
    buffer_printf(&url, "/api/models/%s/revision/main", repo->name);
    const Json *info = get_json(http, repo, &url, &arena, error);
    Str commit = json_str(json_get(info, "sha"));
    bool ok = info && (name_is_commit(commit) || fail_reply(repo, "names no commit", error));
    if (ok) memcpy(revision->commit, commit.data, COMMIT_DIGITS);
    arena_free(&arena);
    buffer_free(&url);
    return ok;
}

static bool add_entry(Repo *repo, Revision *revision, const Json *entry, Error *error) {
    if (!str_is(json_str(json_get(entry, "type")), "file")) return true;
    const Json *large = json_get(entry, "lfs"), *content = large ? large : entry;
    Str path = json_str(json_get(entry, "path")), id = json_str(json_get(content, "oid"));
    int64_t size = json_int(json_get(content, "size"), json_int(json_get(entry, "size"), -1));
    if (!name_is_safe_path(path)) {
        log_line(&repo->config->log, LOG_WARNING, "ignoring a file of %s with an unsafe name", repo->name);
        return true;
    }
    /* A gated repository shows strangers asterisks for its hashes. */
    bool hidden = str_starts(id, STR("*"));
    if (size < 0 || !(hidden || name_is_blob(id)))
        return fail_reply(repo, "lacks a file's size or hash", error);
    if (revision->count == MAX_FILES) return fail_reply(repo, "has too many files", error);
    return revision_add(repo, revision, path, hidden ? STR("") : id, (uint64_t)size, error);
}

static bool get_page(Http *http, Repo *repo, const Buffer *url, Revision *revision, Error *error) {
    Arena arena = {0};
    const Json *page = get_json(http, repo, url, &arena, error);
    bool ok = page && (json_is(page, JSON_ARRAY) || fail_reply(repo, "is not a list of files", error));
    for (size_t i = 0; ok && i < json_length(page); i++)
        ok = add_entry(repo, revision, json_at(page, i), error);
    arena_free(&arena);
    return ok;
}

static bool get_listing(Http *http, Repo *repo, Revision *revision, Error *error) {
    Buffer url = {0};
    http_add_endpoint(http, &url);
    buffer_printf(&url, "/api/models/%s/tree/%s?recursive=true", repo->name, revision->commit);
    bool ok = get_page(http, repo, &url, revision, error);
    for (unsigned pages = 1; ok && http_next_page(http); pages++) {
        buffer_truncate(&url, 0);
        buffer_add(&url, str_from(http_next_page(http)));
        ok = pages < MAX_PAGES ? get_page(http, repo, &url, revision, error)
                               : fail_reply(repo, "has too many pages", error);
    }
    buffer_free(&url);
    revision->listed = true;
    return ok && revision_scan(repo, revision, error);
}

static bool connect_once(Http **http, const Repo *repo, Error *error) {
    return *http || (*http = http_open(repo->config, repo->name, error));
}

bool pull_listing(Http **http, Repo *repo, Revision *revision, Error *error) {
    return connect_once(http, repo, error) && get_commit(*http, repo, revision, error) &&
           get_listing(*http, repo, revision, error);
}

bool pull_start(Http **http, const Repo *repo, const Revision *revision, const RepoFile *file, uint64_t size,
                Buffer *bytes, Error *error) {
    if (!file->id) return fail_gated(repo->name, str_trim(str_from(repo->config->token)).size > 0, error);
    if (!connect_once(http, repo, error)) return false;
    Buffer url = {0};
    TextSink start = {{bytes->size, size, true, text_write, text_clear, .is_part = true}, bytes};
    download_add_url(*http, repo, revision, file, &url);
    bool ok =
        (!url.failed || fail_memory(error)) && http_get(*http, url.data, file->path, &start.sink, error);
    buffer_free(&url);
    return ok;
}

void pull_disconnect(Http *http) {
    http_close(http);
}
