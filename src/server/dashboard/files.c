#include "server/dashboard/files.h"

#include "base/memory.h"
#include "base/string_util.h"

#define JAVASCRIPT "text/javascript; charset=utf-8"

/* ccache 4.7 does not track embedded files. The word __TIME__ makes it hash the preprocessed
 * source. */
/* clang-format off */
static const struct {
    const char *name, *content_type;
    const unsigned char *text; /* NUL-terminated */
} files[] = {
    { "index.html", "text/html; charset=utf-8", (const unsigned char[]){
#embed "index.html" suffix(, 0)
    } },
    { "style.css", "text/css; charset=utf-8", (const unsigned char[]){
#embed "style.css" suffix(, 0)
    } },
    { "icon.svg", "image/svg+xml", (const unsigned char[]){
#embed "icon.svg" suffix(, 0)
    } },
    { "activity.js", JAVASCRIPT, (const unsigned char[]){
#embed "activity.js" suffix(, 0)
    } },
    { "api.js", JAVASCRIPT, (const unsigned char[]){
#embed "api.js" suffix(, 0)
    } },
    { "components.js", JAVASCRIPT, (const unsigned char[]){
#embed "components.js" suffix(, 0)
    } },
    { "main.js", JAVASCRIPT, (const unsigned char[]){
#embed "main.js" suffix(, 0)
    } },
    { "nodes.js", JAVASCRIPT, (const unsigned char[]){
#embed "nodes.js" suffix(, 0)
    } },
    { "timeline.js", JAVASCRIPT, (const unsigned char[]){
#embed "timeline.js" suffix(, 0)
    } },
    { "volumes.js", JAVASCRIPT, (const unsigned char[]){
#embed "volumes.js" suffix(, 0)
    } },
};
/* clang-format on */

int dashboard_get_file(const char *name, struct http_response *ret, struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
        if (string_equal(files[i].name, string_or_default(name, "index.html"))) {
            const char *text = (const char *)files[i].text;
            *ret =
                (struct http_response){ 200, files[i].content_type, text, strlen(text), nullptr };
            return 0;
        }
    }
    return error_set(err, ERROR_NOT_FOUND, "the dashboard has no such file");
}
