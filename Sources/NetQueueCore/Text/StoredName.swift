extension String {
    /// The default name under which a type's values are stored: its name with its enclosing types, as "Todo.Add".
    ///
    /// The module is left out, so that a type can move to another, and so is the address that marks a private type.
    package init(storedNameOf type: Any.Type) {
        var plain = ""
        var depth = 0
        var previous: Character?
        for character in String(reflecting: type) {
            if character == "<" || character == "(" { depth += 1 }
            if depth == 0 { plain.append(character) }
            if character == ")" || (character == ">" && previous != "-") { depth -= 1 }
            previous = character
        }
        let enclosing = plain.fields(separatedBy: ".").dropFirst().dropLast().filter { !$0.isEmpty }
        self = (enclosing + [String(describing: type)]).joined(separator: ".")
    }
}
