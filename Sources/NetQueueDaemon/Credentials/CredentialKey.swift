import FoundationEssentials
import NetQueueCore
import NetQueueStorage
import NetQueueSystem

/// The file with the key that encrypts the daemon's credentials and cookies.
struct CredentialKey: Sendable {
    let path: String
    /// Whether this is the key that the daemon makes for itself.
    private let isOwn: Bool

    init(keyFile: String?, paths: DaemonPaths) {
        let given = keyFile ?? paths.keyCredential
        path = given ?? paths.stateFolder + "/netqueue.key"
        isOwn = given == nil
    }

    /// Reads the key. The daemon's own is made if it is missing, unless that would strand what it encrypted.
    func load(isInUse: Bool) throws -> Data {
        do {
            return try parse(File(path).read(at: 0, count: 1024))
        } catch let error as SystemError where error.isMissingFile {
            if isInUse { throw InputError("the key \(path) is missing, and stored credentials need it") }
            guard isOwn else {
                throw InputError("the key \(path) is missing; make one with: openssl rand -hex 32 > \(path.shellWord)")
            }
            let key = EncryptedStorage.makeKey()
            try Files.replace(path, with: Data((key.hex + "\n").utf8))
            return key
        }
    }

    private func parse(_ file: Data) throws(InputError) -> Data {
        if file.count == Seal.keySize { return file }
        let text = ((try? TextDecoder.text(of: file)) ?? "").trimmed
        let digits = text.utf8.compactMap(\.hexValue)
        if text.utf8.count == Seal.keySize * 2, digits.count == Seal.keySize * 2 {
            return Data(stride(from: 0, to: digits.count, by: 2).map { digits[$0] << 4 | digits[$0 + 1] })
        }
        if let key = Data(base64Encoded: text), key.count == Seal.keySize { return key }
        throw InputError(
            "the key \(path) must hold \(Seal.keySize) random bytes, raw or as hexadecimal or base64, "
                + "as from `openssl rand -hex \(Seal.keySize)`")
    }
}
