// Preloaded, this turns syncing off, to show that the power cuts would notice.
int fsync(int descriptor) { return 0; }
int fdatasync(int descriptor) { return 0; }
int syncfs(int descriptor) { return 0; }
