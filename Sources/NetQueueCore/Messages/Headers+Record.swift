import NetQueueSystem

extension RecordWriter {
    package mutating func write(_ headers: Headers) {
        write(headers.count)
        for header in headers {
            write(header.name.rawValue)
            if let text = header.utf8Value { write(text) } else { write(header.valueBytes) }
        }
    }
}

extension RecordReader {
    package mutating func headers() throws -> Headers {
        Headers(
            try list { reader in
                let name = Header.Name(try reader.string())
                return try reader.bytes().withUnsafeBytes { Header(name, bytes: $0) }
            })
    }
}
