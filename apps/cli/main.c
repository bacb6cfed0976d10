#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/cli.h"

static int command_options(const Call *call) {
    options_print(is_on(call, OPTION_JSON));
    return EXIT_SUCCESS;
}

static int (*const handlers[COMMAND_COUNT])(const Call *) = {
    [COMMAND_RUN] = command_run,           [COMMAND_SERVE] = command_serve,
    [COMMAND_PLAN] = command_plan,         [COMMAND_PROBE] = command_probe,
    [COMMAND_DESCRIBE] = command_describe, [COMMAND_PULL] = command_pull,
    [COMMAND_LIST] = command_list,         [COMMAND_RM] = command_rm,
    [COMMAND_CONVERT] = command_convert,   [COMMAND_TOKENIZE] = command_tokenize,
    [COMMAND_LOGITS] = command_logits,     [COMMAND_PERPLEXITY] = command_perplexity,
    [COMMAND_EMBED] = command_embed,       [COMMAND_BENCH] = command_bench,
    [COMMAND_OPTIONS] = command_options,
};

static int dispatch(int argc, char **argv) {
    if (argc == 2 && strcmp(argv[1], "--version") == 0) {
        printf("weir %s\n", weir_version());
        return EXIT_SUCCESS;
    }
    Call call;
    Error error;
    bool parsed = call_parse(argc, argv, &call, &error);
    console_start(&call);
    int status = parsed ? EXIT_SUCCESS : report_error(&error);
    if (parsed && is_on(&call, OPTION_HELP))
        help_print(call.command);
    else if (parsed)
        status = run_on_ranks(&call, handlers[call.command]);
    call_free(&call);
    return status;
}

int main(int argc, char **argv) {
    signal(SIGXFSZ, SIG_IGN); /* a file size limit is then an error to report, like a full disk */
    int status = dispatch(argc, argv);
    errno = ENOSPC; /* the likely cause of an earlier failed write, unless this flush tells better */
    if (fflush(stdout) == 0 && !ferror(stdout)) return status;
    Error error;
    error_set_errno(&error, errno, "cannot write to standard output");
    return report_error(&error);
}
