import Glibc
import NetQueueCommand

exit(await Program.run())
