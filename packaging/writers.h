/* Each prints a file that is made from the option table. */
#pragma once

#include <stdio.h>

#include "cli/options.h"

void write_manual(void);
void write_config(void);
void write_bash(void);
void write_zsh(void);
void write_fish(void);

/* Prints `text`, with `escape` before each of the `special` characters. */
static inline void put_escaped(Str text, const char *special, const char *escape) {
    for (size_t i = 0; i < text.size; i++)
        printf("%s%c", strchr(special, text.data[i]) ? escape : "", text.data[i]);
}
