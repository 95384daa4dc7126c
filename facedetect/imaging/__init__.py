"""Operations on pixel arrays; nothing here reads or writes files."""
