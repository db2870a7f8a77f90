import NetQueueCore

// Reading a URL's query or a URL-encoded form.
extension String {
    /// The decoded fields. Of two with one name, the last counts.
    var formFields: [String: String] {
        fields(separatedBy: "&").reduce(into: [:]) { found, item in
            if let (name, value) = item.cut(at: "=") { found[name] = value.formDecoded }
        }
    }

    /// One name or value, decoded.
    var formDecoded: String {
        let spaced = utf8.map { $0 == UInt8(ascii: "+") ? UInt8(ascii: " ") : $0 }
        return String(decoding: spaced.percentDecoded, as: UTF8.self)
    }
}
