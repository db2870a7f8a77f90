extension JSON {
    /// The value at a JSON Pointer such as "/items/0/id" (RFC 6901), or nil if there is none.
    package func value(atPointer pointer: String) -> JSON? { Self.path(of: pointer).flatMap(value(at:)) }

    /// Throws unless the text is a JSON Pointer.
    package static func validate(pointer: String) throws(InputError) {
        guard path(of: pointer) == nil else { return }
        throw InputError(
            "\(pointer.quoted) is not a JSON Pointer, which starts with a slash, as in \"/error/code\", and writes "
                + "~ as ~0")
    }

    /// The value that member names and array indices lead to, or nil if there is none.
    package func value(at path: [String]) -> JSON? {
        path.reduce(Optional(self)) { value, step in
            guard let elements = value?.array else { return value?.object?[step] }
            guard let index = Int(digits: step.utf8), String(index) == step, index < elements.count else { return nil }
            return elements[index]
        }
    }

    private static func path(of pointer: String) -> [String]? {
        let tokens = pointer.fields(separatedBy: "/")
        let path = tokens.dropFirst().compactMap(unescape)
        return tokens.first == "" && path.count == tokens.count - 1 ? path : nil
    }

    private static func unescape(_ token: String) -> String? {
        var bytes: [UInt8] = []
        var rest = token.utf8[...]
        while let byte = rest.popFirst() {
            guard byte == UInt8(ascii: "~") else {
                bytes.append(byte)
                continue
            }
            switch rest.popFirst() {
            case UInt8(ascii: "0"): bytes.append(UInt8(ascii: "~"))
            case UInt8(ascii: "1"): bytes.append(UInt8(ascii: "/"))
            default: return nil
            }
        }
        return String(decoding: bytes, as: UTF8.self)
    }
}
