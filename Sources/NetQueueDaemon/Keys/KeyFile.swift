import FoundationEssentials
import NetQueueCore
import NetQueueStorage
import NetQueueSystem

/// The file with the daemon's key. Its calls block.
struct KeyFile: Sendable {
    let path: String
    /// Whether no key was configured, so that the daemon generates one in the state folder.
    let isDefault: Bool

    init(configured: String?, paths: DaemonPaths) {
        let given = configured ?? paths.keyCredential
        path = given ?? Self.defaultPath(in: paths.stateFolder)
        isDefault = given == nil
    }

    static func defaultPath(in stateFolder: String) -> String { stateFolder + "/netqueue.key" }

    static func read(_ path: String) throws -> Data {
        try KeyText.parse(File(path).read(at: 0, count: KeyText.readLimit), named: "the key \(path)")
    }

    /// Reads the key. A missing default key is generated, unless something stored needs the old one (`isInUse`).
    func load(isInUse: Bool) throws -> Data {
        do {
            return try Self.read(path)
        } catch let error as SystemError where error.isMissingFile {
            if isInUse { throw InputError("the key \(path) is missing, and what is stored needs it") }
            guard isDefault else { throw KeyText.missing(path) }
            let key = EncryptedStorage.makeKey()
            try Files.replace(path, with: Data((key.hex + "\n").utf8))
            return key
        }
    }
}
