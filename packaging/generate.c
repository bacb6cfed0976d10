/* generate FOLDER: the build runs this to write the manual page, the sample config and the completions. */
#include <unistd.h>

#include "base/size.h"
#include "writers.h"

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*write)(void);
    } files[] = {{"weir.1", write_manual},
                 {"weir.conf", write_config},
                 {"weir.bash", write_bash},
                 {"_weir", write_zsh},
                 {"weir.fish", write_fish}};
    bool ok = argc == 2 && chdir(argv[1]) == 0;
    for (size_t i = 0; ok && i < COUNT_OF(files); i++) {
        if ((ok = freopen(files[i].name, "w", stdout))) files[i].write();
        ok = ok && fflush(stdout) == 0 && !ferror(stdout);
    }
    if (!ok) perror("generate");
    return !ok;
}
