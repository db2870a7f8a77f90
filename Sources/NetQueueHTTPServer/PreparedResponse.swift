internal import CMicroHTTPD
import FoundationEssentials
import NetQueueCore

/// A response as a libmicrohttpd object. It can answer any number of requests, on any server, without a copy. The
/// gateway keeps these for its cache hits.
///
/// `@unchecked Sendable` because the C object never changes, and libmicrohttpd locks its reference count.
package final class PreparedResponse: @unchecked Sendable {
    private static let blockSize = 64 << 10
    /// An upper bound for the status line and the headers that libmicrohttpd adds.
    private static let fixedHeadSize = 256

    let status: UInt32
    /// How many bytes the head takes on the wire, at most.
    private(set) var headSize = PreparedResponse.fixedHeadSize
    private let handle: OpaquePointer

    /// Prepares a response whose body is in memory. Nil if it is not, or if HTTP forbids its status or a header.
    ///
    /// The response to a GET also serves for a HEAD, which gets its length and not its bytes.
    package convenience init?(_ response: RawResponse) { self.init(response, isHead: false, from: nil, isLast: false) }

    /// Prepares the response to one request. With `isLast`, it announces that the connection will close.
    init?(_ response: RawResponse, isHead: Bool, from pump: ResponseBodyPump?, isLast: Bool) {
        guard (200...999).contains(response.status), let handle = Self.make(for: response, isHead, pump)
        else { return nil }
        status = UInt32(response.status)
        self.handle = handle
        for header in response.headers where header.name != .contentLength && header.name != .transferEncoding {
            guard add(header) else { return nil }
        }
        if isLast { _ = add(Header(.connection, "close")) }
    }

    deinit { MHD_destroy_response(handle) }

    /// RFC 9112, section 6.3.
    static func sendsBody(status: Int, isHead: Bool) -> Bool { !isHead && status != 204 && status != 304 }

    func queue(on connection: OpaquePointer?) -> Bool { MHD_queue_response(connection, status, handle) == .YES }

    private func add(_ header: Header) -> Bool {
        guard (try? header.validate()) != nil else { return false }
        headSize += header.name.rawValue.utf8.count + header.value.utf8.count + ": \r\n".utf8.count
        // libmicrohttpd refuses an empty value. A single space means the same (RFC 9110, section 5.5).
        if header.value.isEmpty { return MHD_add_response_header(handle, header.name.rawValue, " ") == .YES }
        return header.name.rawValue.withCString { name in
            if header.value.allBytes({ $0 < 0x80 }) {
                return header.value.withCString { MHD_add_response_header(handle, name, $0) } == .YES
            }
            return MHD_add_response_header(handle, name, header.valueBytes.map(CChar.init(bitPattern:)) + [0]) == .YES
        }
    }

    private static func make(for response: RawResponse, _ isHead: Bool, _ pump: ResponseBodyPump?)
        -> OpaquePointer?
    {
        if let pump { return makeStreamed(length: response.body.length, from: pump) }
        if response.status == 204 { return nq_response_from_copy(nil, 0) }
        guard sendsBody(status: response.status, isHead: isHead) else {
            // The length is that of the body a GET would have had. An empty one here says nothing about it.
            let declared = response.headers[.contentLength].flatMap { Int(digits: $0.utf8) }
            return makeBodiless(length: declared ?? response.body.length.flatMap { $0 > 0 ? $0 : nil })
        }
        return response.body.data?.withUnsafeBytes { nq_response_from_copy($0.baseAddress, $0.count) }
    }

    private static func makeBodiless(length: Int?) -> OpaquePointer? {
        let handle = MHD_create_response_from_callback(
            length.map(UInt64.init) ?? nq_size_unknown, 1, { _, _, _, _ in nq_end_of_stream }, nil, nil)
        // Version 0.9.75 would send a last chunk, which the client would read as the start of the next response.
        if length == nil, let handle { nq_response_ends_by_closing(handle) }
        return handle
    }

    /// libmicrohttpd retains the pump through a raw pointer, and releases it with the response.
    private static func makeStreamed(length: Int?, from pump: ResponseBodyPump) -> OpaquePointer? {
        let context = Unmanaged.passRetained(pump)
        let handle = MHD_create_response_from_callback(
            length.map(UInt64.init(clamping:)) ?? nq_size_unknown, max(1, min(length ?? blockSize, blockSize)),
            { context, _, space, count in
                guard let context else { return nq_end_with_error }
                return Unmanaged<ResponseBodyPump>.fromOpaque(context).takeUnretainedValue()
                    .copyChunk(into: UnsafeMutableRawBufferPointer(start: space, count: count))
            },
            context.toOpaque(),
            { context in if let context { Unmanaged<ResponseBodyPump>.fromOpaque(context).release() } })
        if handle == nil { context.release() }
        return handle
    }
}
