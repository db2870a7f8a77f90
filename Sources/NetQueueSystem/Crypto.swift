internal import CSodium
import FoundationEssentials
import Synchronization

/// Reading this initialises libsodium, which must happen before any other call into it.
let sodiumIsReady: Bool = sodium_init() >= 0

/// Cryptographically secure random numbers, for ids and keys. They are buffered, so an id costs no system call.
package struct SecureRandom: RandomNumberGenerator {
    private static let pool = Mutex((bytes: [UInt8](repeating: 0, count: 4096), unused: 0))

    package init() {}

    package func next() -> UInt64 { Self.value(of: UInt64.self) }

    /// A small value whose bits are all random, such as a nonce.
    static func value<Value: BitwiseCopyable & Sendable>(of type: Value.Type) -> Value {
        pool.withLock { pool in
            if pool.unused < MemoryLayout<Value>.size {
                _ = sodiumIsReady
                pool.unused = pool.bytes.count
                randombytes_buf(&pool.bytes, pool.unused)
            }
            pool.unused -= MemoryLayout<Value>.size
            return pool.bytes.withUnsafeBytes { [offset = pool.unused] in
                $0.loadUnaligned(fromByteOffset: offset, as: type)
            }
        }
    }

    /// Unbuffered random bytes from the kernel, suitable for keys.
    package static func bytes(_ count: Int) -> Data {
        _ = sodiumIsReady
        var bytes = [UInt8](repeating: 0, count: count)
        randombytes_buf(&bytes, count)
        return Data(bytes)
    }
}

/// A 128-bit BLAKE2b hash: the checksum of stored records, and the fingerprint of content.
package struct Digest: Hashable, Sendable, CustomStringConvertible {
    package static let size = 16

    package var high: UInt64
    package var low: UInt64

    package init(high: UInt64, low: UInt64) {
        self.high = high
        self.low = low
    }

    /// Hashes `data`. With a key the hash is a MAC, so it cannot be used to test guesses at the data.
    package init(of data: Data, key: Data = Data()) {
        if key.isEmpty {
            self = data.withUnsafeBytes { Digest(of: $0) }
            return
        }
        let builder = Builder(key: key)
        builder.add(data)
        self = builder.finish()
    }

    init(of bytes: UnsafeRawBufferPointer) {
        _ = sodiumIsReady
        var words: (UInt64, UInt64) = (0, 0)
        withUnsafeMutableBytes(of: &words) { output in
            guard let start = output.baseAddress?.assumingMemoryBound(to: UInt8.self) else { return }
            crypto_generichash(
                start, Digest.size, bytes.baseAddress?.assumingMemoryBound(to: UInt8.self), UInt64(bytes.count), nil, 0)
        }
        self.init(high: words.0.bigEndian, low: words.1.bigEndian)
    }

    package var data: Data { withUnsafeBytes(of: (high.bigEndian, low.bigEndian)) { Data($0) } }
    package var description: String { data.hex }

    /// Computes a digest incrementally.
    package final class Builder {
        // Swift cannot import libsodium's over-aligned state type, so it is held as raw memory.
        private let state = UnsafeMutableRawPointer.allocate(
            byteCount: crypto_generichash_statebytes(), alignment: 64)

        package init(key: Data = Data()) {
            _ = sodiumIsReady
            let key = [UInt8](key.count > crypto_generichash_keybytes_max() ? Digest(of: key).data : key)
            crypto_generichash_init(OpaquePointer(state), key, key.count, Digest.size)
        }

        deinit { state.deallocate() }

        package func add(_ data: Data) {
            data.withUnsafeBytes { bytes in
                guard let start = bytes.baseAddress else { return }
                crypto_generichash_update(
                    OpaquePointer(state), start.assumingMemoryBound(to: UInt8.self), UInt64(bytes.count))
            }
        }

        /// The digest of what has been added, after which more can be.
        package var digestSoFar: Digest {
            let copy = Builder()
            copy.state.copyMemory(from: state, byteCount: crypto_generichash_statebytes())
            return copy.finish()
        }

        package func finish() -> Digest {
            withUnsafeTemporaryAllocation(of: UInt64.self, capacity: 2) { words in
                guard let start = UnsafeMutableRawPointer(words.baseAddress) else { return Digest(high: 0, low: 0) }
                crypto_generichash_final(OpaquePointer(state), start.assumingMemoryBound(to: UInt8.self), Digest.size)
                return Digest(high: words[0].bigEndian, low: words[1].bigEndian)
            }
        }
    }
}

/// Incremental SHA-256, for checksums that others have made or will check.
package struct SHA256: Sendable {
    private var state = crypto_hash_sha256_state()

    package init() {
        _ = sodiumIsReady
        crypto_hash_sha256_init(&state)
    }

    package static func hash(_ data: Data) -> Data {
        var hash = SHA256()
        hash.add(data)
        return hash.finish()
    }

    package mutating func add(_ data: Data) {
        data.withUnsafeBytes { bytes in
            guard let start = bytes.baseAddress else { return }
            crypto_hash_sha256_update(&state, start.assumingMemoryBound(to: UInt8.self), UInt64(bytes.count))
        }
    }

    package consuming func finish() -> Data {
        var hash = [UInt8](repeating: 0, count: crypto_hash_sha256_bytes())
        crypto_hash_sha256_final(&state, &hash)
        return Data(hash)
    }
}

/// Incremental HMAC-SHA-256 (RFC 2104), for webhook signatures.
package struct HMAC: Sendable {
    private var state = crypto_auth_hmacsha256_state()

    package init(key: Data) {
        _ = sodiumIsReady
        crypto_auth_hmacsha256_init(&state, [UInt8](key), key.count)
    }

    package mutating func add(_ data: Data) {
        crypto_auth_hmacsha256_update(&state, [UInt8](data), UInt64(data.count))
    }

    package consuming func finish() -> Data {
        var code = [UInt8](repeating: 0, count: crypto_auth_hmacsha256_bytes())
        crypto_auth_hmacsha256_final(&state, &code)
        return Data(code)
    }
}

extension Sequence<UInt8> {
    /// The bytes as lower-case hexadecimal digits.
    package var hex: String {
        let bytes = Array(self)
        return String(unsafeUninitializedCapacity: bytes.count * 2 + 1) { text in
            guard let start = UnsafeMutableRawPointer(text.baseAddress) else { return 0 }
            sodium_bin2hex(start.assumingMemoryBound(to: CChar.self), text.count, bytes, bytes.count)
            return bytes.count * 2
        }
    }
}
