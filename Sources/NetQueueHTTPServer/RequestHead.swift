internal import CMicroHTTPD
import Glibc
import NetQueueCore

/// Copies the parts of a request's head out of libmicrohttpd's buffers, which it lends as raw pointers.
enum RequestHead {
    /// The target as it was sent, or nil if it is not UTF-8.
    static func takeTarget(_ text: UnsafePointer<CChar>) -> String? {
        let target = String(validatingCString: text)
        // The library would next split the query into its pool, where a few hundred parameters do not fit. This is
        // its own writable buffer, and an empty query leaves it nothing to split.
        if let mark = strchr(text, Int32(UInt8(ascii: "?"))), mark[1] != 0 { mark[1] = 0 }
        return target
    }

    static func headers(of connection: OpaquePointer?) -> Headers {
        var lines: [Header] = []
        lines.reserveCapacity(Int(max(0, MHD_get_connection_values_n(connection, nq_header_kind, nil, nil))))
        withUnsafeMutablePointer(to: &lines) { lines in
            _ = MHD_get_connection_values_n(
                connection, nq_header_kind,
                { lines, _, name, nameSize, value, valueSize in
                    let name = String(decoding: UnsafeRawBufferPointer(start: name, count: nameSize), as: UTF8.self)
                    let value = UnsafeRawBufferPointer(start: value, count: valueSize).trimmed
                    lines?.assumingMemoryBound(to: [Header].self).pointee
                        .append(Header(Header.Name(name), bytes: UnsafeRawBufferPointer(rebasing: value)))
                    return .YES
                }, lines)
        }
        return Headers(lines)
    }
}
