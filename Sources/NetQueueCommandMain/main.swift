import Glibc
import NetQueueCommand

exit(await CommandLineTool.run())
