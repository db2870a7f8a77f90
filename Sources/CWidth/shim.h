#include <stddef.h>

// glibc declares this only under _XOPEN_SOURCE, so Swift's Glibc module leaves it out.
int wcwidth(wchar_t scalar);
