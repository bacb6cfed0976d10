/* Completion for bash, zsh and fish: commands, their options, choices, files, and downloaded models. */
#include "writers.h"

static bool takes_file(const Option *option) {
    return option->value && strcmp(option->value, "FILE") == 0;
}

/* A switch's value is optional, and is left to its --no- form. */
static bool takes_value(const Option *option) {
    return option->type != TYPE_FLAG && option->type != TYPE_SWITCH;
}

static void put_choices(const Option *option) {
    for (const char *c = option->value; *c; c++) putchar(*c == '|' ? ' ' : *c);
}

static void put_command_names(bool with_model_only) {
    for (int i = 0; i < COMMAND_COUNT; i++)
        if (!with_model_only || commands[i].models != MODELS_NONE) printf(" %s", commands[i].name);
}

static void write_bash_values(void) {
    puts("    case $previous in");
    for (const Option *option = options; option < options + OPTION_COUNT; option++) {
        if (!takes_value(option)) continue;
        printf("    --%s)", option->name);
        if (option->type == TYPE_CHOICE) {
            printf(" COMPREPLY=($(compgen -W '");
            put_choices(option);
            printf("' -- \"$word\"));");
        }
        printf("%s return ;;\n", takes_file(option) ? " compopt -o default 2>/dev/null;" : "");
    }
    puts("    esac");
}

void write_bash(void) {
    printf("_weir() {\n"
           "    local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} names= models=\n"
           "    COMPREPLY=()\n"
           "    if ((COMP_CWORD == 1)); then\n"
           "        COMPREPLY=($(compgen -W '--help --version");
    put_command_names(false);
    puts("' -- \"$word\"))\n"
         "        return\n"
         "    fi\n"
         "    # Bash splits words at = and :.\n"
         "    [[ $word != = ]] || word=\n"
         "    [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}");
    write_bash_values();
    puts("    case ${COMP_WORDS[1]} in");
    for (CommandId i = 0; i < COMMAND_COUNT; i++) {
        printf("    %s) %snames='", commands[i].name, commands[i].models != MODELS_NONE ? "models=1 " : "");
        for (const Option *option = options; option < options + OPTION_COUNT; option++) {
            if (option_applies(option, i)) printf(" --%s", option->name);
            if (option_applies(option, i) && option->type == TYPE_SWITCH) printf(" --no-%s", option->name);
        }
        puts("' ;;");
    }
    puts("    esac\n"
         "    if [[ $word == -* || ! $models ]]; then\n"
         "        COMPREPLY=($(compgen -W \"$names\" -- \"$word\"))\n"
         "        return\n"
         "    fi\n"
         "    local name whole=${COMP_LINE:0:COMP_POINT}\n"
         "    whole=${whole##* }\n"
         "    while read -r _ _ name _; do\n"
         "        [[ $name != \"$whole\"* ]] || COMPREPLY+=(\"${name#\"${whole%\"${whole##*:}\"}\"}\")\n"
         "    done < <(weir list --quiet 2>/dev/null)\n"
         "    compopt -o default 2>/dev/null\n"
         "}\n"
         "complete -F _weir weir");
}

/* Within double quotes, for _arguments. */
static void put_zsh_text(const char *text) {
    put_escaped(str_from(text), "[]:\"$`\\", "\\");
}

static void write_zsh_option(const Option *option) {
    if (option->type == TYPE_SWITCH) printf(" \\\n        --no-%s", option->name);
    printf(" \\\n        \"%s--%s%s[", option->type == TYPE_TEXTS ? "*" : "", option->name,
           takes_value(option) ? "=" : "");
    put_zsh_text(option->help);
    putchar(']');
    if (option->type == TYPE_CHOICE) {
        printf(":choice:(");
        put_choices(option);
        putchar(')');
    } else if (takes_value(option)) {
        printf(":%s:%s", option->value, takes_file(option) ? "_files" : " ");
    }
    putchar('"');
}

void write_zsh(void) {
    static const char *const models[] = {"", " ':model:_weir_models'", " '*:model:_weir_models'"};
    puts("#compdef weir\n\n"
         "_weir_models() {\n"
         "    compadd -- $(weir list --quiet 2>/dev/null | while read -r _ _ name _; do echo $name; done)\n"
         "    _files\n"
         "}\n\n"
         "if ((CURRENT == 2)); then\n"
         "    local -a names=(");
    for (int i = 0; i < COMMAND_COUNT; i++) {
        printf("        \"%s:", commands[i].name);
        put_escaped(str_from(commands[i].help), "\"$`\\", "\\");
        puts("\"");
    }
    puts("    )\n    _describe command names\n    return\nfi\n\nshift words\n((CURRENT--))\ncase $words[1] "
         "in");
    for (CommandId i = 0; i < COMMAND_COUNT; i++) {
        printf("%s)\n    _arguments%s", commands[i].name, models[commands[i].models]);
        for (const Option *option = options; option < options + OPTION_COUNT; option++)
            if (option_applies(option, i)) write_zsh_option(option);
        puts("\n    ;;");
    }
    puts("esac");
}

static void put_fish_description(const char *text) {
    printf(" -d '");
    put_escaped(str_from(text), "'\\", "\\");
    puts("'");
}

static void write_fish_option(const Option *option) {
    printf("complete -c weir -n '__fish_seen_subcommand_from");
    for (CommandId i = 0; i < COMMAND_COUNT; i++)
        if (option_applies(option, i)) printf(" %s", commands[i].name);
    printf("' -l %s%s", option->name, takes_file(option) ? " -rF" : takes_value(option) ? " -x" : "");
    if (option->type == TYPE_SWITCH) printf(" -l no-%s", option->name);
    if (option->type == TYPE_CHOICE) {
        printf(" -a '");
        put_choices(option);
        putchar('\'');
    }
    put_fish_description(option->help);
}

void write_fish(void) {
    for (int i = 0; i < COMMAND_COUNT; i++) {
        printf("complete -c weir -n __fish_use_subcommand -f -a %s", commands[i].name);
        put_fish_description(commands[i].help);
    }
    printf("complete -c weir -n '__fish_seen_subcommand_from");
    put_command_names(true);
    puts("' -a '(weir list --quiet 2>/dev/null | string split -n -f3 \" \")'");
    for (const Option *option = options; option < options + OPTION_COUNT; option++) write_fish_option(option);
}
