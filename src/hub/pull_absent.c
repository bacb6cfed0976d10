#include "hub/pull.h"

static bool fail_absent(const Repo *repo, Error *error) {
    error_set(error, ERROR_UNSUPPORTED, "cannot download %s: this build has no downloader", repo->name);
    return fail_remedy(error, "rebuild with libcurl and OpenSSL installed, or fetch it with `hf download`");
}

bool pull_model(Repo *repo, Wish wish, Path *path, Error *error) {
    (void)wish, (void)path;
    return fail_absent(repo, error);
}

bool pull_file(Repo *repo, const char *file, Path *path, Error *error) {
    return pull_model(repo, (Wish){.file = file}, path, error);
}

bool pull_listing(Http **http, Repo *repo, Revision *revision, Error *error) {
    (void)http, (void)revision;
    return fail_absent(repo, error);
}

bool pull_start(Http **http, const Repo *repo, const Revision *revision, const RepoFile *file, uint64_t size,
                Buffer *bytes, Error *error) {
    (void)http, (void)revision, (void)file, (void)size, (void)bytes;
    return fail_absent(repo, error);
}

void pull_disconnect(Http *http) {
    (void)http;
}
