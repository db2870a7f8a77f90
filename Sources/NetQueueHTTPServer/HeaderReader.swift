internal import CMicroHTTPD
import NetQueueCore

/// Copies a request's header lines out of libmicrohttpd's pool.
///
/// A client sends much the same lines with every request. So each request starts from the server's previous one, and
/// only the lines that differ are allocated. Requests with the same lines share one array, which is quick to compare.
final class HeaderReader {
    private var lines: [Header] = []
    private var count = 0

    func read(from connection: OpaquePointer?) -> Headers {
        count = 0
        _ = MHD_get_connection_values_n(
            connection, nq_header_kind,
            { reader, _, name, nameSize, value, valueSize in
                guard let reader else { return .NO }
                let value = UnsafeRawBufferPointer(start: value, count: valueSize).trimmed
                Unmanaged<HeaderReader>.fromOpaque(reader).takeUnretainedValue().add(
                    name: UnsafeRawBufferPointer(start: name, count: nameSize),
                    value: UnsafeRawBufferPointer(rebasing: value))
                return .YES
            }, Unmanaged.passUnretained(self).toOpaque())
        if count < lines.count { lines.removeSubrange(count...) }
        return Headers(lines)
    }

    private func add(name: UnsafeRawBufferPointer, value: UnsafeRawBufferPointer) {
        let position = count
        count += 1
        if position < lines.count, lines[position].matches(name: name, value: value) { return }
        let header = Header(Header.Name(String(decoding: name, as: UTF8.self)), bytes: value)
        if position < lines.count { lines[position] = header } else { lines.append(header) }
    }
}
