import FoundationEssentials
import NetQueueSystem

extension Files {
    /// A path that still means the same place after the process changes its folder.
    static func absolute(_ path: String) throws -> String {
        guard !path.isEmpty, !path.utf8.contains(0) else {
            throw StorageError(.unavailable, "a storage's path cannot be empty or hold a NUL")
        }
        return path.utf8.first == UInt8(ascii: "/") ? path : FileManager.default.currentDirectoryPath + "/" + path
    }
}
