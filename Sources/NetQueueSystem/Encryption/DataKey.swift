internal import CSodium
import FoundationEssentials

/// The random key that seals one store. It is itself stored encrypted by the owner's key, so that key can be changed
/// without rewriting the store. Each use has a subkey of its own.
package final class DataKey: Sendable {
    private static let tagSize = 16
    /// Starts the 16 bytes that stand for a UUID. No text starts with it.
    private static let uuidMarker: UInt8 = 0xFF

    package let bytes: Data
    package let cipher: Cipher
    private let hashKey: [UInt8]
    private let nameKey: [UInt8]

    /// Returns nil unless there are ``Cipher/keySize`` bytes.
    package convenience init?(bytes: Data) {
        guard sodiumIsReady, bytes.count == Cipher.keySize else { return nil }
        self.init(checked: bytes)
    }

    /// Makes a new key.
    package convenience init() { self.init(checked: SecureRandom.bytes(Cipher.keySize)) }

    private init(checked bytes: Data) {
        func subkey(_ number: UInt64) -> [UInt8] {
            var key = [UInt8](repeating: 0, count: Cipher.keySize)
            crypto_kdf_derive_from_key(&key, key.count, number, "netqueue", [UInt8](bytes))
            return key
        }
        self.bytes = bytes
        cipher = Cipher(derivedKey: subkey(1))
        hashKey = subkey(2)
        nameKey = subkey(3)
    }

    /// A keyed hash of a name, as base64, for an index that only compares names.
    package func hash(_ name: String) -> String {
        withUnsafeTemporaryAllocation(of: UInt8.self, capacity: Self.tagSize) { tag in
            var name = name
            name.withUTF8 { writeTag(of: $0, to: tag) }
            return Self.base64(UnsafeBufferPointer(tag))
        }
    }

    /// Encrypts a name so that equal names give equal base64, for an index whose names must be read back.
    ///
    /// This is the SIV construction: the name's keyed hash authenticates it, and is the nonce for XChaCha20. A UUID, as
    /// most jobs' keys are, is encrypted as its 16 bytes, since a larger index makes every commit write more.
    package func encrypt(name: String) -> String {
        var name = name
        return name.withUTF8 { text in
            guard Self.isUUID(text), let digits = UnsafeRawPointer(text.baseAddress) else {
                return encrypt(plain: text)
            }
            return withUnsafeTemporaryAllocation(of: UInt8.self, capacity: 17) { packed in
                packed.initialize(repeating: Self.uuidMarker)
                if let bytes = packed.baseAddress?.successor() {
                    sodium_hex2bin(bytes, 16, digits.assumingMemoryBound(to: CChar.self), text.count, "-", nil, nil)
                }
                return encrypt(plain: UnsafeBufferPointer(packed))
            }
        }
    }

    /// Returns nil if the text is damaged, or another key encrypted it.
    package func decrypt(name text: String) -> String? {
        guard let sealed = Data(base64Encoded: text).map([UInt8].init), sealed.count >= Self.tagSize else { return nil }
        var plain = [UInt8](sealed[Self.tagSize...])
        sealed.withUnsafeBufferPointer { sealed in
            plain.withUnsafeMutableBufferPointer {
                applyStream(of: sealed.extracting(..<Self.tagSize), to: sealed.extracting(Self.tagSize...), into: $0)
            }
        }
        let name =
            plain.count == 17 && plain[0] == Self.uuidMarker
            ? [1..<5, 5..<7, 7..<9, 9..<11, 11..<17].map { plain[$0].hex }.joined(separator: "-")
            : String(decoding: plain, as: UTF8.self)
        return encrypt(name: name) == text ? name : nil
    }

    /// Only the lower-case form, so that decrypting gives back the same text.
    private static func isUUID(_ text: UnsafeBufferPointer<UInt8>) -> Bool {
        text.count == 36
            && text.indices.allSatisfy { index in
                index == 8 || index == 13 || index == 18 || index == 23
                    ? text[index] == UInt8(ascii: "-")
                    : (0x30...0x39).contains(text[index]) || (0x61...0x66).contains(text[index])
            }
    }

    /// Every new job's key comes here on the store's thread, so this allocates nothing but its result.
    private func encrypt(plain: UnsafeBufferPointer<UInt8>) -> String {
        withUnsafeTemporaryAllocation(of: UInt8.self, capacity: Self.tagSize + plain.count) { sealed in
            let tag = sealed.extracting(..<Self.tagSize)
            writeTag(of: plain, to: tag)
            applyStream(of: UnsafeBufferPointer(tag), to: plain, into: sealed.extracting(Self.tagSize...))
            return Self.base64(UnsafeBufferPointer(sealed))
        }
    }

    private func writeTag(of bytes: UnsafeBufferPointer<UInt8>, to tag: UnsafeMutableBufferPointer<UInt8>) {
        guard let output = tag.baseAddress else { return }
        crypto_generichash(output, Self.tagSize, bytes.baseAddress, UInt64(bytes.count), hashKey, hashKey.count)
    }

    private func applyStream(
        of tag: UnsafeBufferPointer<UInt8>, to bytes: UnsafeBufferPointer<UInt8>,
        into output: UnsafeMutableBufferPointer<UInt8>
    ) {
        withUnsafeTemporaryAllocation(of: UInt8.self, capacity: Int(crypto_stream_xchacha20_NONCEBYTES)) { nonce in
            nonce.initialize(repeating: 0)
            _ = nonce.update(fromContentsOf: tag)
            guard let input = bytes.baseAddress, let output = output.baseAddress, let nonce = nonce.baseAddress
            else { return }
            crypto_stream_xchacha20_xor(output, input, UInt64(bytes.count), nonce, nameKey)
        }
    }

    private static func base64(_ bytes: UnsafeBufferPointer<UInt8>) -> String {
        let size = sodium_base64_encoded_len(bytes.count, sodium_base64_VARIANT_ORIGINAL)
        return String(unsafeUninitializedCapacity: size) { text in
            guard let start = UnsafeMutableRawPointer(text.baseAddress) else { return 0 }
            sodium_bin2base64(
                start.assumingMemoryBound(to: CChar.self), size, bytes.baseAddress, bytes.count,
                sodium_base64_VARIANT_ORIGINAL)
            return size - 1
        }
    }
}
