import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// The headers of a request or a response, and its body if that is small, as a store keeps them.
package struct Payload: Equatable, Sendable {
    static let format = 1

    /// With a checksum of their own. The body's is in the job's record.
    package var encodedHeaders: Data
    package var inlineBody: Data

    package init(encodedHeaders: Data, inlineBody: Data) {
        self.encodedHeaders = encodedHeaders
        self.inlineBody = inlineBody
    }

    package init(headers: Headers, inlineBody: Data) {
        var writer = RecordWriter(version: Self.format)
        writer.write(headers)
        self.init(encodedHeaders: writer.checkedData, inlineBody: inlineBody)
    }

    package func headers() throws -> Headers {
        var reader = try RecordReader(checked: encodedHeaders, version: Self.format)
        return try reader.headers()
    }
}
