/* The table, printed for people and for programs. */
#include <stdio.h>

#include "cli/cli.h"

static void print_commands(void) {
    puts("Weir runs open language models on this machine.\n\nUsage: weir COMMAND [MODEL] [OPTIONS]\n");
    for (int i = 0; i < COMMAND_COUNT; i++) printf("  %-12s%s\n", commands[i].name, commands[i].help);
    puts("\nMODEL is a GGUF file, a checkpoint folder, or a Hugging Face repository as owner/repo[:QUANT].\n"
         "weir COMMAND --help lists a command's options, and weir --version gives the version.");
}

static void print_details(const Option *option) {
    printf("%32s", "");
    if (option_has_range(option)) printf("%.10g to %.10g; ", option->low, option->high);
    printf("for");
    for (int i = 0; i < COMMAND_COUNT; i++)
        if (option->commands >> i & 1) printf(" %s", commands[i].name);
    for (int i = 0; i < OPTION_COUNT; i++)
        if (option_excludes(option, &options[i])) printf("; not with --%s", options[i].name);
    if (option->alias) printf("; also --%s", option->alias);
    putchar('\n');
}

/* With COMMAND_COUNT it prints them all, in detail. */
static void print_options(CommandId command) {
    const char *group = "";
    for (const Option *option = options; option < options + OPTION_COUNT; option++) {
        if (command != COMMAND_COUNT && !(option->commands >> command & 1)) continue;
        if (strcmp(group, option->group) != 0) printf("\n%s\n", group = option->group);
        printf("  --%s %-*s %s", option->name, 26 - (int)strlen(option->name),
               option->value ? option->value : "", option->help);
        if (option->usual) printf(" [%.*s]", STR_ARG(option_default(option)));
        puts(option->required_by >> command & 1 ? " (required)" : "");
        if (command == COMMAND_COUNT) print_details(option);
    }
}

void help_print(CommandId command) {
    if (command == COMMAND_COUNT) {
        print_commands();
        return;
    }
    static const char *const models[] = {"", "MODEL ", "[MODEL...] "};
    const Command *c = &commands[command];
    printf("%s.\n\nUsage: weir %s %s[OPTIONS]\n", c->help, c->name, models[c->models]);
    print_options(command);
}

static void report_commands(Buffer *out, const char *key, unsigned bits) {
    report_open(out, key, '[');
    for (int i = 0; i < COMMAND_COUNT; i++)
        if (bits >> i & 1) report_text(out, NULL, str_from(commands[i].name));
    report_close(out, ']');
}

static void report_value(Buffer *out, const Option *option, const Setting *setting) {
    Buffer text = {0};
    if (option == &options[OPTION_API_KEY])
        buffer_add(&text, STR("hidden"));
    else if (option->type == TYPE_FLAG || option->type == TYPE_SWITCH)
        buffer_printf(&text, "%s", setting->on ? "on" : "off");
    else if (option->type != TYPE_TEXTS)
        buffer_add(&text, str_from(setting->text));
    for (size_t i = 0; i < setting->count; i++)
        buffer_printf(&text, "%s%s", i ? ", " : "", setting->texts[i]);
    report_text(out, "value", buffer_str(&text));
    out->failed |= text.failed;
    buffer_free(&text);
}

static void report_option(Buffer *out, const Option *option, const Setting *setting) {
    static const char *const types[] = {"flag",   "switch", "integer", "size",
                                        "number", "choice", "text",    "texts"};
    report_open(out, NULL, '{');
    report_key(out, "name");
    buffer_printf(out, "\"--%s\"", option->name);
    if (option->alias) {
        report_key(out, "alias");
        buffer_printf(out, "\"--%s\"", option->alias);
    }
    if (setting && setting->given) report_value(out, option, setting);
    report_text(out, "type", str_from(types[option->type]));
    if (option_has_range(option)) {
        report_key(out, "range");
        buffer_printf(out, "[%.15g,%.15g]", option->low, option->high);
    }
    if (option->type == TYPE_CHOICE) {
        report_open(out, "choices", '[');
        for (const char *at = option->value; *at; at += *at == '|') {
            report_text(out, NULL, (Str){at, strcspn(at, "|")});
            at += strcspn(at, "|");
        }
        report_close(out, ']');
    }
    report_text(out, "default", option_default(option));
    report_text(out, "group", str_from(option->group));
    report_text(out, "help", str_from(option->help));
    report_commands(out, "commands", option->commands);
    report_commands(out, "required_by", option->required_by);
    report_open(out, "excludes", '[');
    for (int i = 0; i < OPTION_COUNT; i++) {
        if (!option_excludes(option, &options[i])) continue;
        report_key(out, NULL);
        buffer_printf(out, "\"--%s\"", options[i].name);
    }
    report_close(out, ']');
    report_close(out, '}');
}

void options_report(Buffer *out, const Call *call) {
    report_open(out, NULL, '[');
    for (int i = 0; i < OPTION_COUNT; i++) report_option(out, &options[i], call ? &call->settings[i] : NULL);
    report_close(out, ']');
}

void options_print(bool json) {
    if (!json) {
        print_options(COMMAND_COUNT);
        return;
    }
    Buffer out = {0};
    options_report(&out, NULL);
    report_print(&out, 0);
}
