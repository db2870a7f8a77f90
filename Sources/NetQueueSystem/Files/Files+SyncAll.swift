internal import CLinux
import Glibc

extension Files {
    /// Makes all that was written to the file system that holds `path` survive a power cut, with one flush.
    package static func syncFileSystem(at path: String) throws(SystemError) {
        let folder = try File(path, flags: O_RDONLY | O_DIRECTORY)
        try systemCall("sync the disk of \(path)") { syncfs(folder.descriptor) }
    }
}
