import FoundationEssentials
import NetQueueSystem

/// A folder that is removed, with its contents, when the last reference goes.
package final class TemporaryFolder: Sendable {
    package let path: String

    package init() throws {
        path = FileManager.default.temporaryDirectory.path + "/netqueue-test-" + SecureRandom.bytes(6).hex
        try Files.createFolder(path)
    }

    deinit { try? FileManager.default.removeItem(atPath: path) }

    /// The path of something in the folder.
    package subscript(name: String) -> String { path + "/" + name }
}
