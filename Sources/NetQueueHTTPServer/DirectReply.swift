internal import CMicroHTTPD
import FoundationEssentials
import Glibc
import NetQueueCore

/// Writes the replies that libmicrohttpd cannot, straight to a socket on which it has nothing left to send.
enum DirectReply {
    /// Sends a short reply on a connection that is about to close. A body that is not in memory is left out.
    static func send(last response: RawResponse, to socket: Int32) {
        let body = response.body.data ?? Data()
        var headers = response.headers
        headers.removeHopByHop()
        if response.body.data == nil { headers[.contentEncoding] = nil }
        headers[.contentLength] = "\(body.count)"
        headers[.connection] = "close"
        _ = write(head(status: response.status, headers: headers) + body, to: socket)
    }

    /// Sends 1xx responses, which are only hints and are dropped if there is no room. False if one was cut in two.
    static func send(interim responses: [(status: Int, headers: Headers)], to socket: Int32) -> Bool {
        let bytes = responses.filter { (102..<200).contains($0.status) }.flatMap(head)
        guard bytes.count <= Limits.headers else { return true }
        let sent = write(bytes, to: socket)
        return sent <= 0 || sent == bytes.count
    }

    private static func head(status: Int, headers: Headers) -> [UInt8] {
        var bytes = Array("HTTP/1.1 \(status) \(ReasonPhrase.of(status))\r\n".utf8)
        for header in headers where (try? header.validate()) != nil {
            header.appendLine(to: &bytes)
            bytes += "\r\n".utf8
        }
        return bytes + "\r\n".utf8
    }

    private static func write(_ bytes: [UInt8], to socket: Int32) -> Int {
        Glibc.send(socket, bytes, bytes.count, Int32(MSG_NOSIGNAL))
    }
}

enum ReasonPhrase {
    /// The name of a status, such as "Not Found".
    static func of(_ status: Int) -> String { String(cString: MHD_get_reason_phrase_for(UInt32(clamping: status))) }
}
