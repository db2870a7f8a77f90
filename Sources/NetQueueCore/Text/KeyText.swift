import FoundationEssentials
import NetQueueSystem

/// The forms in which an encryption key is written: its bytes, or those as hexadecimal or base64.
package enum KeyText {
    /// More than a key takes in any form, so that a wrong path is not read to its end.
    package static let readLimit = 1024

    /// Reads a key. An error calls it `name`, and does not repeat it.
    package static func parse(_ written: Data, named name: String) throws(InputError) -> Data {
        if written.count == Cipher.keySize { return written }
        let text = ((try? TextDecoder.text(of: written)) ?? "").trimmed
        let digits = text.utf8.compactMap(\.hexValue)
        if text.utf8.count == Cipher.keySize * 2, digits.count == Cipher.keySize * 2 {
            return Data(stride(from: 0, to: digits.count, by: 2).map { digits[$0] << 4 | digits[$0 + 1] })
        }
        if let key = Data(base64Encoded: text), key.count == Cipher.keySize { return key }
        throw InputError(
            "\(name) must hold \(Cipher.keySize) random bytes, raw or as hexadecimal or base64, "
                + "as from `openssl rand -hex \(Cipher.keySize)`")
    }

    /// The error for a key file that does not exist.
    package static func missing(_ path: String) -> InputError {
        InputError("the key \(path) is missing; make one with: openssl rand -hex \(Cipher.keySize) > \(path.shellWord)")
    }
}
