/* weir(1), in roff. */
#include "writers.h"

static void put_text(Str text) {
    put_escaped(text, "-\\", "\\");
}

static void write_command(const Command *command) {
    static const char *const models[] = {"", " \\fIMODEL\\fP", " [\\fIMODEL\\fP...]"};
    printf(".TP\n\\fB%s\\fP%s\n\\&", command->name, models[command->models]);
    put_text(str_from(command->help));
    puts(".");
}

static void write_option(const Option *option) {
    printf(".TP\n\\fB\\-\\-");
    put_text(str_from(option->name));
    if (option->alias) printf(", \\-\\-");
    put_text(str_from(option->alias));
    printf(option->value ? "\\fR \\fI%s\\fR\n\\&" : "\\fR%s\n\\&", option->value ? option->value : "");
    put_text(str_from(option->help));
    puts(".");
    if (option->usual) {
        printf("Default: ");
        put_text(option_default(option));
        puts(".");
    }
    if (option->commands == (1U << COMMAND_COUNT) - 1) return;
    const char *lead = "For";
    for (CommandId i = 0; i < COMMAND_COUNT; i++) {
        if (!option_applies(option, i)) continue;
        printf("%s \\fB%s\\fP%s", lead, commands[i].name, option->required_by >> i & 1 ? " (required)" : "");
        lead = ",";
    }
    puts(".");
}

// clang-format off
static const char opening[] =
    ".TH WEIR 1 \"\" \"Weir " WEIR_VERSION "\" \"User Commands\"\n"
    ".SH NAME\n"
    "weir \\- run open language models on this machine\n"
    ".SH SYNOPSIS\n"
    "\\fBweir\\fP \\fICOMMAND\\fP [\\fIMODEL\\fP] [\\fIOPTIONS\\fP]\n"
    ".SH DESCRIPTION\n"
    "Weir runs a model on the CPU or an NVIDIA GPU, and from disk if it is larger than memory.\n"
    "\\fIMODEL\\fP is a GGUF file, a checkpoint folder, or a Hugging Face repository as\n"
    "\\fIowner\\fP/\\fIrepo\\fP[:\\fIQUANT\\fP], which is downloaded the first time.\n"
    "Results go to standard output, and progress and logs to standard error.\n"
    ".SH COMMANDS";

static const char closing[] =
    ".SH ENVIRONMENT\n"
    ".TP\n.B HF_HOME, HF_HUB_CACHE\nWhere downloaded models are kept.\n"
    ".TP\n.B HF_TOKEN, HF_ENDPOINT, HF_HUB_OFFLINE\nAs for Hugging Face's own tools.\n"
    ".TP\n.B WEIR_API_KEY\nThe key that the server's clients must send.\n"
    ".SH FILES\n"
    ".TP\n.I $XDG_CONFIG_HOME/weir/weir.conf\n"
    "Lines of \\fIoption\\fP = \\fIvalue\\fP: first for every command, then under headings such as [serve].\n"
    "Without it, the first \\fIweir/weir.conf\\fP in \\fB$XDG_CONFIG_DIRS\\fP (\\fI/etc/xdg\\fP) is read.\n"
    ".TP\n.I $XDG_CACHE_HOME/huggingface/hub\nDownloaded models.\n"
    ".SH EXIT STATUS\n"
    "0 for success, 2 for a wrong call, and 1 for any other failure.\n"
    ".SH EXAMPLES\n"
    ".nf\n"
    "weir run unsloth/Qwen3.5\\-4B\\-GGUF:Q4_K_M\n"
    "weir plan unsloth/Qwen3.6\\-35B\\-A3B\\-GGUF \\-\\-ram 4G\n"
    "weir serve model.gguf \\-\\-port 8080\n"
    ".fi\n"
    ".SH SEE ALSO\n"
    "The full manual, in \\fIshare/doc/weir\\fP of the installation.";
// clang-format on

void write_manual(void) {
    puts(opening);
    for (int i = 0; i < COMMAND_COUNT; i++) write_command(&commands[i]);
    puts(".SH OPTIONS");
    const char *group = "";
    for (const Option *option = options; option < options + OPTION_COUNT; option++) {
        if (strcmp(group, option->group) != 0) printf(".SS %s\n", group = option->group);
        write_option(option);
    }
    puts(closing);
}
