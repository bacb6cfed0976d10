/* A config file that sets nothing, and lists what it could. */
#include "writers.h"

/* The others describe one call. */
static bool is_lasting(OptionId id) {
    return id == OPTION_SYSTEM || (option_applies(&options[id], COMMAND_SERVE) && id != OPTION_FILE &&
                                   id != OPTION_CONFIG && id != OPTION_JSON && id != OPTION_HELP);
}

static void write_option(const Option *option) {
    bool described = option->usual && option->usual[0] == '(';
    const char *value = option->type == TYPE_FLAG || option->type == TYPE_SWITCH ? "on"
                        : option->usual && !described                            ? option->usual
                                                                                 : option->value;
    printf("\n# %s.", option->help);
    if (option->type == TYPE_CHOICE) printf(" One of %s.", option->value);
    if (described) printf(" Default: %.*s.", STR_ARG(option_default(option)));
    printf("\n#%s = %s\n", option->name, value);
}

void write_config(void) {
    puts("# Weir reads this as ~/.config/weir/weir.conf, or else as /etc/xdg/weir/weir.conf.\n"
         "# Any option may be set here, and the command line overrides it. Lines before the first heading "
         "apply\n"
         "# to every command that takes them.");
    const char *group = "";
    for (OptionId i = 0; i < OPTION_COUNT; i++) {
        if (!is_lasting(i)) continue;
        if (strcmp(group, options[i].group) != 0) printf("\n### %s\n", group = options[i].group);
        write_option(&options[i]);
    }
    puts("\n# Lines under a heading apply to that command alone.\n\n"
         "[run]\n#model = owner/repo:QUANT\n\n"
         "[serve]\n# May be repeated. With none, the server has whatever is downloaded.\n#model = "
         "owner/repo:QUANT");
}
