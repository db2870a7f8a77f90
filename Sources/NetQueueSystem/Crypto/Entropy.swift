internal import CSodium
import FoundationEssentials
import Synchronization

/// libsodium must pick its implementations once before any other call.
let sodiumIsReady: Bool = sodium_init() >= 0

/// Unpredictable numbers, fetched from the kernel in bulk so that an id costs no system call.
package struct Entropy: RandomNumberGenerator {
    private static let pool = Mutex<[UInt64]>([])

    package init() {}

    package func next() -> UInt64 {
        Self.pool.withLock { pool in
            if pool.isEmpty {
                _ = sodiumIsReady
                pool = [UInt64](repeating: 0, count: 256)
                randombytes_buf(&pool, pool.count * MemoryLayout<UInt64>.size)
            }
            return pool.removeLast()
        }
    }

    /// Fresh bytes from the kernel, fit for keys.
    package static func bytes(_ count: Int) -> Data {
        _ = sodiumIsReady
        var bytes = [UInt8](repeating: 0, count: count)
        randombytes_buf(&bytes, count)
        return Data(bytes)
    }
}
