internal import CLibMD
import FoundationEssentials

/// MD5, only to work out the `ETag` that S3 gives a multipart upload. It is not secure, so libsodium leaves it out.
package enum MD5 {
    package static func hash(_ data: Data) -> Data {
        var context = MD5_CTX()
        var hash = [UInt8](repeating: 0, count: Int(MD5_DIGEST_LENGTH))
        MD5Init(&context)
        MD5Update(&context, [UInt8](data), data.count)
        MD5Final(&hash, &context)
        return Data(hash)
    }
}
